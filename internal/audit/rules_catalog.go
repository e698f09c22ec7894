package audit

var catalogRules = []Rule{}
