"""What becomes of each key on one Node, and the requests that do it. Pure, and names no source."""
