"""Budgets, holds and approvals: which changes to Nodes may be written now. Nothing here does I/O.

Read the modules in this order:

- `changes`: one change to one key of a Node, and what it belongs to.
- `rule`: what one budget allows. `stored` reads and writes what is kept on its object, in the
  texts of `entries` and `approval`. `budget` joins them.
- `budgets`: all of a fleet's budgets, and which of them guard a change.
- `exemptions`: the changes that need not ask.
- `marks` and `queue`: one cluster's Nodes that have been disrupted, and those that wait.
- `gate` and `review`: pure functions that say which changes are held, and which Nodes may go.
- `steps`, `stages`, `health` and `rollouts`: how far a change has come in each cluster, and whether
  it waits for an earlier stage or for its workloads to be well.
- `evictions`: what must happen on a Node before it gets a NoExecute taint.
- `edits`: whether a policy's edit has been let through in a cluster.
- `limits`: the manager's state. `restrict` and `sending` are its side for one Node, and `upkeep`
  for one budget.
- `shortcut`: how a harmless change to a few Nodes goes without a review.
"""
