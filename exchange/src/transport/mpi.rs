//! Links over MPI.
