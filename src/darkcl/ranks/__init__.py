"""One job on several processes, over MPI."""
