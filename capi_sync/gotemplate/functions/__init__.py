"""The functions of Go's templates and of Sprig that rules may call, with nfd-master's results."""
