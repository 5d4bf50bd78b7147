"""Files of vectors, read a slice at a time. Internal; Dask shares it with the commands.

`opening` tells a file's format and picks its vectors, and `joining` makes one base of several files. Each format has a
reader, which `opening.READERS` lists: a function that takes a `Request` and returns the file's `Contents`.
"""

from adaptive_index.datafiles.contents import FileOptions, Rows, VectorFile
from adaptive_index.datafiles.joining import open_vectors
from adaptive_index.datafiles.opening import FORMATS, files_of

__all__ = ["FORMATS", "FileOptions", "Rows", "VectorFile", "files_of", "open_vectors"]
