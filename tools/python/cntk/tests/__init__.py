"""What CNTK's tutorials import from its own tests."""
