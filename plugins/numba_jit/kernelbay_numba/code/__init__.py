"""From a routine's name to the address of its machine code: compiling, caching and linking."""
