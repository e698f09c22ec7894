package report

import (
	"cmp"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
	"consul-auditor/internal/snapshot"
)

// servedRows bounds a table of instances or services.
const servedRows = 100

// ServicePage is what is known of the services and config entries of one name.
type ServicePage struct {
	Name string
	// Query is that of the page's URL, and Faults say which of its times could not be used.
	Query  url.Values
	Faults []string
	// Catalog holds the instances now or, if IsPast, at the chosen time. It is nil if that time is at fault.
	Catalog *snapshot.Catalog
	IsPast  bool
	// Live is the whole catalog now, of which only names and health are shown. Critical is by masked IDs.
	Live     *catalog.Snapshot
	Critical history.CriticalSince
	// Open are the findings that are open now.
	Open []*finding.Finding
	Timeline
	// Known is false if nothing says that the name ever existed, and NoState true if no past is recorded.
	Known, NoState bool
}

// instanceRow is an instance as the table shows it.
type instanceRow struct {
	ID, Node, Place, Endpoint, By string
	Health                        catalog.Health
	Labels                        []row
	// Key is its ID on the page, and Link leads to its changes.
	Key, Link string
	Since     time.Time
	Checks    []catalog.Check
}

type entryRow struct {
	Kind, Place string
	Lines       excerpt[string]
}

// healthOrder is the order in which instances are counted and listed.
var healthOrder = []catalog.Health{catalog.Critical, catalog.Warning, catalog.Maintenance, catalog.Passing}

// healthOf counts instances by their health, as in "1 critical, 2 passing", and gives the tone of that.
func healthOf(s *catalog.Snapshot, instances []*catalog.Instance) (string, style) {
	counts := map[catalog.Health]int{}
	for _, i := range instances {
		counts[s.Health(i)]++
	}
	var parts []string
	for _, health := range healthOrder {
		if n := counts[health]; n > 0 {
			parts = append(parts, phrase.Number(n)+" "+string(health))
		}
	}
	text := strings.Join(parts, ", ")
	switch {
	case len(instances) == 0:
		return "", plain
	case counts[catalog.Passing] == len(instances):
		return text, good
	case counts[catalog.Critical] > 0 && counts[catalog.Passing]+counts[catalog.Warning] == 0:
		return text, bad
	}
	return text, doubt
}

type serviceView struct {
	ServicePage
	Frame            frame
	Health           string
	Tone             style
	Count            int
	Instances        []instanceRow
	Pager            pager
	Entries          []entryRow
	Cards            excerpt[card]
	Drawn            timelineView
	Served           string
	Dials, DialledBy excerpt[neighbour]
}

// WriteService writes a service's page.
func (s Server) WriteService(w io.Writer, p ServicePage) error {
	v := &serviceView{ServicePage: p, Frame: s.frame(p.Name)}
	m := cardMaker{namerOf(s.Report), oneBelow}
	if p.Catalog != nil {
		v.addInstances(m.namer)
		v.addEntries(m.namer)
	}
	// Passing instances make no all-clear of a service with a fault, or of an old view.
	faulty := slices.ContainsFunc(p.Open, func(f *finding.Finding) bool { return f.WaivedFor == "" && f.Severity > finding.Info })
	isInDoubt := faulty || !s.Report.Complete
	wouldMislead := v.Tone == good && isInDoubt
	if p.IsPast || wouldMislead {
		v.Tone = plain
	}
	shown, others := head(p.Open, servedFindings)
	v.Cards.Others = others
	for _, f := range shown {
		c := m.full(f, roomy, namedInstances)
		c.ServiceLink = ""
		c.Life = cmp.Or(setAside(f), c.Life)
		v.Cards.Items = append(v.Cards.Items, c)
	}
	if p.Catalog != nil && !p.IsPast {
		v.Served = wantedAndServed(p.Name, s.Report.Wanted, p.Catalog.Snapshot)
		v.Dials, v.DialledBy = neighboursOf(p.Name, p.Live, m.namer)
	}
	v.Drawn = p.draw(eventMaker{namer: m.namer, root: oneBelow, service: p.Name}, address(p.Query))
	return execute(w, "service.html", v)
}

// setAside says why an open finding is not announced, or is "".
func setAside(f *finding.Finding) string {
	if f.IsActive() {
		return ""
	}
	word, _ := standing(f)
	return strings.ToLower(word)
}

// With links to this page with another value for one parameter, or with none.
func (v *serviceView) With(key, value string) string { return address(v.Query).with(key, value) }

func (v *serviceView) addInstances(n namer) {
	c := v.Catalog
	instances := c.Instances()
	v.Count = len(instances)
	v.Health, v.Tone = healthOf(c.Snapshot, instances)
	slices.SortStableFunc(instances, func(a, b *catalog.Instance) int {
		return slices.Index(healthOrder, c.Health(a)) - slices.Index(healthOrder, c.Health(b))
	})
	v.Pager = pagerOf(pageOf(v.Query), len(instances), servedRows, func(page string) string { return v.With("page", page) })
	for _, i := range instances[v.Pager.First-1 : v.Pager.Last] {
		holds := i.Holds()
		if node := c.Nodes[i.NodeKey()]; node != nil {
			holds.Address = cmp.Or(holds.Address, node.Address)
		}
		v.Instances = append(v.Instances, instanceRow{
			ID: i.ID, Node: i.Node, Place: n.place(i.Scope), Endpoint: endpoint(holds), By: writerName(c.Writer(i)),
			Health: c.Health(i), Labels: roomy.labelRows(holds),
			Key: subjectOf(i.Scope, i.Node, i.ID, "").anchor(), Link: oneBelow.changes("service", i.Service, "instance", i.ID),
			Since: v.Critical[i.Key()].Since, Checks: slices.DeleteFunc(c.FailingChecks(i), func(c catalog.Check) bool { return c.Title() == "" }),
		})
	}
}

func (v *serviceView) addEntries(n namer) {
	const shownLines = 400
	for _, key := range slices.SortedFunc(maps.Keys(v.Catalog.Entries), catalog.EntryKey.Compare) {
		body := indented(v.Catalog.Entries[key].Body)
		v.Entries = append(v.Entries, entryRow{key.Kind, n.place(key.Scope), excerptOf(strings.Split(body, "\n"), shownLines)})
	}
}
