"""The protocol's generated stubs. Run `make stubs` after changing a .proto file."""
