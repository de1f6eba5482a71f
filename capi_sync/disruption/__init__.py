"""Budgets, holds and approvals: which changes to Nodes may be written now. Nothing here does I/O.

Read the modules in this order:

- `changes`: which of a Node's changes can hurt its Pods, and so count.
- `rule`: what one budget allows. `stored` has what is kept on its object, and `budget` joins both.
- `budgets`: all of a fleet's budgets, and which of them a change counts against.
- `marks` and `queue`: one cluster's Nodes that have been disrupted, and those that wait.
- `gate` and `review`: pure functions that say which changes are held, and which Nodes may go.
- `limits`: the manager's state, which ties these together.
"""
