package audit

var entryRules = []Rule{}
