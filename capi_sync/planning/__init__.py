"""Pure decisions about what goes on a Node. No I/O, no clock."""
