"""Reading and writing video files, and capturing from cameras, through PyAV."""
