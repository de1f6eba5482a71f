"""What runs as a process beside capi-sync: its peers, its floors and a stand-in server."""
