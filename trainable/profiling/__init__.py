"""Phase timers, epoch benchmarks and duration estimates."""
