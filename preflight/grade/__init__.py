"""Pure rules that judge a reply by its request, for every command."""
