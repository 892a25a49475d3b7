module shufflebox

go 1.24
