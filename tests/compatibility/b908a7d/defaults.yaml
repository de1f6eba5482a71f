leader-elect: true
