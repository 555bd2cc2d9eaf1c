"""Video files and cameras. Only `addresses` can be imported without PyAV."""
