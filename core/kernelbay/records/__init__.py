"""What tuning found: its form, its store on disk, and which of it holds on this machine."""
