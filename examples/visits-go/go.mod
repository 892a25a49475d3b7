module visits

go 1.24

require shufflebox v0.0.0

// `shufflebox build` unpacks the SDK there.
replace shufflebox => ./.shufflebox/guest-sdk/go
