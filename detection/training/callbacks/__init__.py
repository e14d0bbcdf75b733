"""What a run adds to `create_callbacks`: one small callback for each job."""
