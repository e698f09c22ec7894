package report

import (
	"io"
	"slices"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// ListedService is a line of the list of services. One that is gone has no instances, and a GoneAt.
type ListedService struct {
	catalog.ServiceKey
	Instances int
	GoneAt    time.Time
}

// WriteServices writes the list of services, which come sorted. Of the live catalog it shows only health.
func (s Server) WriteServices(w io.Writer, services []ListedService, live *catalog.Snapshot, search *Search) error {
	type row struct {
		ListedService
		Link, Place, Health, Findings string
		HealthTone, FindingsTone      style
	}
	var exact, others []ListedService
	for _, service := range services {
		switch {
		case !search.findsWordsIn(service.Name, service.Namespace, service.Datacenter):
		case search.names(service.Name):
			exact = append(exact, service)
		default:
			others = append(others, service)
		}
	}
	// Findings are sorted worst first.
	findings := map[catalog.ServiceKey][]finding.Severity{}
	for at := range s.Report.Findings {
		f := &s.Report.Findings[at]
		findings[f.ServiceKey()] = append(findings[f.ServiceKey()], f.Severity)
	}
	part := search.pagerOf(len(exact)+len(others), servedRows)
	var rows []row
	for _, service := range slices.Concat(exact, others)[part.First-1 : part.Last] {
		r := row{ListedService: service, Link: oneBelow.service(service.Name), Place: namerOf(s.Report).place(service.Scope)}
		if live.Coverage.Read(service.Scope) {
			r.Health, r.HealthTone = healthOf(live, live.Services[service.ServiceKey])
		}
		if severities := findings[service.ServiceKey]; len(severities) > 0 {
			r.Findings = phrase.Count(len(severities), "finding")
			r.FindingsTone = style(severities[0].String())
		}
		rows = append(rows, r)
	}
	return execute(w, "services.html", struct {
		Frame   frame
		Search  *Search
		Filters []filter
		Rows    []row
		Pager   pager
		Total   int
	}{Frame: s.frame("Services"), Search: search, Rows: rows, Pager: part, Total: len(services)})
}
