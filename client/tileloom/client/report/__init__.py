"""Reports as files, and as text for a terminal."""
