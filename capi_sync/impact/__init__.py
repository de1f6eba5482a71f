"""What a change to Nodes does to the Pods that run on them."""
