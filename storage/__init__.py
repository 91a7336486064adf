"""What runs keep on disk: versioned files, their identity, and the rule for using a folder."""
