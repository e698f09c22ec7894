package audit

var specRules = []Rule{}
