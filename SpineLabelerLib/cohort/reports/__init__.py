"""The tables, thumbnails and gallery of a batch directory. They are built from its stored state, without the scans."""
