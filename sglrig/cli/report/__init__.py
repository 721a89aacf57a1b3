"""`sglrig report`: one archive with all that it takes to understand a host, and no secret."""
