package report

import (
	"io"
	"net/url"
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
	// OnlyEntries marks a name that has config entries and never had an instance. Changed is set only to sort by.
	OnlyEntries bool
	Changed     time.Time
}

// ParseServiceSearch is ParseSearch for the list of services.
func ParseServiceSearch(query url.Values) *Search {
	s := ParseSearch(url.Values{"q": query["q"], "page": query["page"]})
	s.Hint = "Name"
	for _, f := range serviceFilters {
		if value := query.Get(f.Key); slices.Contains(f.Choices, value) {
			s.query.Set(f.Key, value)
		}
	}
	return s
}

var serviceFilters = []filter{
	{Key: "state", Label: "State", Choices: []string{"critical", "gone"}},
	{Key: "sort", Label: "Sort by", Unchosen: "name", Choices: []string{"changed"}},
}

// SortsByChange reports whether the services that changed last come first.
func (s *Search) SortsByChange() bool { return s.query.Has("sort") }

func (s *Search) admitsState(service ListedService, live *catalog.Snapshot) bool {
	switch s.query.Get("state") {
	case "critical":
		return slices.ContainsFunc(live.Services[service.ServiceKey], func(i *catalog.Instance) bool { return live.Health(i) == catalog.Critical })
	case "gone":
		return !service.GoneAt.IsZero()
	}
	return true
}

// WriteServices writes the list of services, which come sorted. Of the live catalog it shows only health.
func (s Server) WriteServices(w io.Writer, services []ListedService, live *catalog.Snapshot, search *Search) error {
	type row struct {
		ListedService
		Key, Link, Place, Health, Findings string
		HealthTone, FindingsTone           style
	}
	var exact, others []ListedService
	for _, service := range services {
		switch {
		case !search.findsWordsIn(service.Name, service.Namespace, service.Datacenter), !search.admitsState(service, live):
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
		for _, affected := range f.Affected {
			if key := (catalog.ServiceKey{Scope: affected.Scope, Name: affected.Service}); key != f.ServiceKey() {
				findings[key] = append(findings[key], f.Severity)
			}
		}
	}
	part := search.pagerOf(len(exact)+len(others), servedRows)
	var rows []row
	for _, service := range slices.Concat(exact, others)[part.First-1 : part.Last] {
		r := row{ListedService: service, Key: subjectOf(service.Scope, "", service.Name, "").anchor(), Link: oneBelow.service(service.Name), Place: namerOf(s.Report).place(service.Scope)}
		if live.Coverage.Read(service.Scope) {
			r.Health, r.HealthTone = healthOf(live, live.Services[service.ServiceKey])
		}
		if severities := findings[service.ServiceKey]; len(severities) > 0 {
			r.Findings = phrase.Count(len(severities), "finding")
			r.FindingsTone = style(severities[0].String())
		}
		rows = append(rows, r)
	}
	filters := slices.Clone(serviceFilters)
	for at := range filters {
		filters[at].Chosen = search.query.Get(filters[at].Key)
	}
	return execute(w, "services.html", struct {
		Frame   frame
		Search  *Search
		Filters []filter
		Rows    []row
		Pager   pager
		Total   int
	}{Frame: s.frame("Services"), Search: search, Filters: filters, Rows: rows, Pager: part, Total: len(services)})
}
