"""The index, the columns, the sources over them, and the writers into them."""
