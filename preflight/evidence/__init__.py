"""Result models, the catalogue of finding codes, and the store on disk."""
