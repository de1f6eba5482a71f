"""What the manager and the commands share: the fleet, its assessment and the Node writer."""
