// Package access holds the rules on what the auditor's token may see.
package access

import (
	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// ViewIncomplete is the rule view-incomplete. It goes last in the table, since the others find out what is hidden.
var ViewIncomplete = &audit.Rule{
	ID: "view-incomplete", Severity: finding.Warning,
	Summary: "ACLs hide part or all of the catalog",
	Explanation: `Fires when Consul says that ACLs hid something, or not even Consul's own service shows. It also fires when something expected is absent and Consul cannot say whether it is hidden, as with no token, or on servers before 1.11. What is hidden is never called missing, and a scan exits with 2.

Example: the token may read only the services whose names start with shop-. That is a warning, and the audit is incomplete.

Give the auditor a token with the policy in configs/consul-policy.hcl. To audit a narrow view on purpose, waive this rule: the report stays incomplete, but the exit code then follows the findings.`,
	Check: findHiddenSites,
	// Each answer says whether something was hidden, so a second read would add nothing.
	Recheck: func(*finding.Finding) catalog.Recheck { return catalog.Recheck{} },
}

var (
	narrowed     = catalog.Text("a view that ACLs narrow")
	unverifiable = catalog.Text("a view that ACLs may narrow")
)

func findHiddenSites(in *audit.Input) audit.Result {
	var result audit.Result
	for _, u := range in.Unchecked {
		if u.Hidden {
			view := narrowed
			if in.Snapshot.Coverage.Site(u.Site).Visibility == catalog.Unverifiable {
				view = unverifiable
			}
			result.Add(audit.Draft{NarrowView: true, Finding: finding.Finding{
				Scope: u.Site, Count: 1, Writer: catalog.WriterConsul,
				Expected: catalog.Text("the whole catalog"), Actual: view,
				Message: u.Why,
				Advice:  `Give the auditor a token that may read node_prefix "", service_prefix "" and mesh.`,
			}})
		}
	}
	for _, open := range in.Open {
		site := in.Snapshot.Coverage.Site(open.Scope)
		if site != nil && site.Visibility == catalog.Unverifiable && open.Actual.Equal(narrowed) {
			result.NotChecked(open, "Consul no longer says whether it hides anything")
		}
	}
	return result
}
