package audit

var churnRules = []Rule{}
