features: true
feature-taints: true
feature-grace: 1h
additional-sync-machine-labels:
- ^extra\.example\.com/
allow-keys:
- ^node\.kubernetes\.io/instance-type$
server-seats: 900
