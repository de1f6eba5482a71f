"""The promises of docs/limits.md, judged with none of the product's code.

The model sees what a user could see: the objects, each write that lands, and the holds in status.
Where a promise leaves the manager a choice, the model allows both.

- `objects` has what users make, and `pods` what Kubernetes does with Pods.
- `state` says what each Node should have. `exemptions` says which writes need not ask.
- `budgets`, `edits`, `stages`, `health` and `forecast` each check a part of the promise, and
  `referee` calls them.
"""
