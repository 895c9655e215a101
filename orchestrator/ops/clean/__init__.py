"""Delete the folders of ended runs. A run is deleted only once all its hosts agree."""
