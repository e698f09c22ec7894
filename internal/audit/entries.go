package audit

import "consul-auditor/internal/finding"

func entryNamespaceDrift(*pass, RuleSettings) []finding.Finding { return nil }

func entryDuplicateOwners(*pass, RuleSettings) []finding.Finding { return nil }
