"""What a change to Nodes does to the Pods that run on them. Nothing here does I/O.

`grouping` reduces Pods and workloads to the models in `pods`. `judge` compares the Nodes before and
after a change, with `fit` and `room` for the scheduler's rules. `effects` sums that up by workload,
and adds the `known_keys`.
"""
