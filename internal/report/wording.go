package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/phrase"
)

// The sentences that every format shares. They hold untrusted text, which each format escapes in its own way.

// staleAfter is the age at which a view of the catalog is worth a warning.
// In a busy catalog, a healthy view is up to two sweeps old.
const staleAfter = 5 * time.Minute

// verdict is the report in a few words. It is good only for a complete audit.
func verdict(complete bool, errors, warnings, infos int) (string, style) {
	var counts []string
	tone := good
	if warnings > 0 {
		counts, tone = []string{phrase.Count(warnings, "warning")}, doubt
	}
	if errors > 0 {
		counts, tone = slices.Insert(counts, 0, phrase.Count(errors, "error")), bad
	}
	if infos > 0 {
		counts = append(counts, phrase.Number(infos)+" info")
	}
	text := strings.Join(counts, ", ")
	switch {
	case !complete && text == "":
		return "Incomplete audit: what could not be read may hide problems", bad
	case !complete:
		return "Incomplete audit: " + text + " in what could be read", bad
	case text == "":
		return "No findings", good
	case tone == good:
		return "No errors or warnings, " + text, good
	}
	return text, tone
}

func verdictOf(r *finding.Result) (string, style) {
	if isPlan(r) {
		return planVerdict(r)
	}
	return verdict(r.Complete, r.Count(finding.Error), r.Count(finding.Warning), r.Count(finding.Info))
}

// movement counts what is new, unchecked, closed, pending and waived, or is "".
func movement(r *finding.Result) string {
	count := func(n int, what string) string {
		if n == 0 {
			return ""
		}
		return phrase.Number(n) + " " + what
	}
	return joinSet(", ", count(countStatus(r, finding.StatusNew), "new"), count(countStatus(r, finding.StatusUnchecked), "unchecked"),
		count(len(r.Resolved)+r.UnlistedResolved, "resolved"), count(len(r.Dropped)+r.UnlistedDropped, "dropped"),
		count(len(r.Pending), "pending"), count(len(r.Waived), "waived"),
		count(countExcused(r), "in the baseline"))
}

func countStatus(r *finding.Result, status finding.Status) (n int) {
	for i := range r.Findings {
		if r.Findings[i].Status == status {
			n++
		}
	}
	return n
}

// whyUnchecked says when an unchecked finding was last seen, and why not since. It is "" for any other.
func whyUnchecked(f *finding.Finding) string {
	if f.Status != finding.StatusUnchecked {
		return ""
	}
	return joinSet("; ", "last seen "+stamp(f.LastSeen), f.Reason)
}

// pendingTitle heads the findings that have not lasted yet.
const pendingTitle = "Pending"

// whyPending says since when a finding is pending, and until when or why. It is "" for any other.
func whyPending(f *finding.Finding) string {
	switch {
	case f.Status != finding.StatusPending:
		return ""
	case f.PendingUntil.After(f.LastSeen):
		return "visible since " + stamp(f.Since) + "; it opens if it lasts until " + stamp(f.PendingUntil)
	}
	return joinSet("; ", "visible since "+stamp(f.Since), f.Reason)
}

// pendingLines names each finding that is pending.
func (n namer) pendingLines(findings []finding.Finding) []string {
	lines := make([]string, len(findings))
	for at := range findings {
		f := &findings[at]
		lines[at] = joinSet(" ", f.Rule, n.placed(f.Subject(), f.Scope)) + ": " + f.Message + " (" + whyPending(f) + ")"
	}
	return lines
}

// origin says which Consul was read.
func origin(r *finding.Result) string {
	if len(r.Datacenters) == 0 {
		return r.Consul
	}
	return joinSet(" at ", enumerate(head(r.Datacenters, 8)), r.Consul)
}

// extent says how much was read.
func extent(s finding.Summary) string {
	text := phrase.Count(s.Services, "service") + ", " + phrase.Count(s.Instances, "instance") + ", " + phrase.Count(s.Nodes, "node")
	if s.ConfigEntries > 0 {
		text += ", " + phrase.Count(s.ConfigEntries, "config entry")
	}
	return text
}

// staleness warns of an old view of the catalog, or is "". While the audit is incomplete any lag is told.
func staleness(r *finding.Result) string {
	lag := r.Time.Sub(r.ViewTime)
	tolerated := staleAfter
	if !r.Complete {
		tolerated = 5 * time.Second
	}
	if r.ViewTime.IsZero() || lag < tolerated {
		return ""
	}
	return "This view is " + phrase.Duration(lag) + " old: the catalog was last read at " + stamp(r.ViewTime) + "."
}

// splitUnchecked splits what was not checked into what failed and what was merely out of reach.
func splitUnchecked(r *finding.Result) (failed, skipped []finding.Unchecked) {
	for _, u := range r.Unchecked {
		if u.Failure {
			failed = append(failed, u)
		} else {
			skipped = append(skipped, u)
		}
	}
	return failed, skipped
}

// namer names things no more fully than this report needs.
type namer struct {
	manyDatacenters bool
	now             time.Time
}

func namerOf(r *finding.Result) namer { return namer{len(r.Datacenters) > 1, r.Time} }

// place gives the parts of a scope that are not obvious, or "".
func (n namer) place(s catalog.Scope) string {
	unusual := func(label, name string) string {
		if name == "" || name == catalog.Default {
			return ""
		}
		return label + name
	}
	if !n.manyDatacenters {
		s.Datacenter = ""
	}
	return joinSet(", ", s.Datacenter, unusual("partition ", s.Partition), unusual("namespace ", s.Namespace))
}

func (n namer) placed(name string, s catalog.Scope) string {
	if place := n.place(s); place != "" {
		return name + " (" + place + ")"
	}
	return name
}

// life says how long a finding has been or was open, or is "" when nothing is remembered.
func (n namer) life(f *finding.Finding) string {
	switch {
	case f.FirstSeen.IsZero():
	case f.Status == finding.StatusOngoing:
		return "ongoing for " + phrase.Duration(n.now.Sub(cmp.Or(f.Since, f.FirstSeen)))
	case f.Status == finding.StatusResolved && !f.ResolvedAt.IsZero():
		return "resolved after " + phrase.Duration(f.ResolvedAt.Sub(cmp.Or(f.Since, f.FirstSeen)))
	}
	return string(f.Status)
}

// row is a labelled part of a finding.
type row struct {
	Label string
	Value line
}

// values lays out what was expected and what is there. Without a spec, an absent value only means that there is none to show.
func (lim limits) values(f *finding.Finding) []row {
	expected, actual := f.Expected.Kind != catalog.AbsentValue, f.Actual.Kind != catalog.AbsentValue
	switch {
	case !expected && f.Source.File == "" && f.Kind != "" && strings.HasPrefix(f.Actual.Text, "{"):
		// A config entry's JSON is easier to read without quotes around it.
		text, others := head([]rune(f.Actual.Text), max(lim.chars, roomy.chars))
		return []row{{"holds", prose(plain, string(text)+strings.Repeat("…", min(others, 1)))}}
	case !expected && !actual, !expected && f.Field == "": // A lone value of no field would be a riddle.
		return nil
	case !expected && f.Source.File == "":
		return []row{{"actual", lim.value(f.Actual)}}
	}
	left, right := lim.compareFitted(f.Expected, f.Actual, f.Fitted)
	return []row{{cmp.Or(f.ValueLabels[0], "expected"), left}, {cmp.Or(f.ValueLabels[1], "actual"), right}}
}

// unsaid gives the text, or "" if the finding's message already holds it.
func unsaid(f *finding.Finding, text string) string {
	if strings.Contains(f.Message, text) {
		return ""
	}
	return text
}

func instanceName(id, node string) string { return joinSet(" on ", id, node) }

// instanceNames names the first of a finding's instances and counts the others.
func instanceNames(f *finding.Finding, limit int) (names []string, others int) {
	first, others := head(f.Instances, limit)
	for _, i := range first {
		names = append(names, instanceName(i.ID, i.Node))
	}
	if len(f.Instances) == finding.MaxInstances {
		others = max(others, f.Count-len(first))
	}
	return names, others
}

// writerName is "" where the writer says nothing.
func writerName(w catalog.Writer) string {
	if w == catalog.WriterUnknown {
		return ""
	}
	return string(w)
}

// tally is a name and how often it occurs.
type tally struct {
	Name  string
	Count int
}

// tallyBy counts findings by a key, most frequent first. An empty key is not counted.
func tallyBy(findings []finding.Finding, key func(*finding.Finding) string) []tally {
	counts := map[string]int{}
	for i := range findings {
		counts[key(&findings[i])]++
	}
	delete(counts, "")
	var tallies []tally
	for name, count := range counts {
		tallies = append(tallies, tally{name, count})
	}
	slices.SortFunc(tallies, func(a, b tally) int { return cmp.Or(b.Count-a.Count, strings.Compare(a.Name, b.Name)) })
	return tallies
}

func ruleOf(f *finding.Finding) string { return f.Rule }

// byRule sums findings up as "12 tag-drift, 3 flapping".
func byRule(findings []finding.Finding) string {
	var parts []string
	for _, t := range tallyBy(findings, ruleOf) {
		parts = append(parts, phrase.Number(t.Count)+" "+t.Name)
	}
	return strings.Join(parts, ", ")
}

// digest sums findings up by rule, naming the first few subjects of each.
func digest(findings []finding.Finding) string {
	const named = 3
	subjects := map[string][]string{}
	for i := range findings {
		if f := &findings[i]; len(subjects[f.Rule]) < named {
			subjects[f.Rule] = append(subjects[f.Rule], joinSet(" ", f.Subject(), uncheckedMark(f)))
		}
	}
	var parts []string
	for _, t := range tallyBy(findings, ruleOf) {
		parts = append(parts, t.Name+" ("+enumerate(subjects[t.Name], t.Count-named)+")")
	}
	return strings.Join(parts, ", ")
}

// uncheckedMark is for where a finding gets no more than a line.
func uncheckedMark(f *finding.Finding) string {
	if f.Status == finding.StatusUnchecked {
		return "[unchecked]"
	}
	return ""
}

// splitInfo parts the findings that ask for action from those that only inform. They are sorted worst first.
func splitInfo(findings []finding.Finding) (serious, info []finding.Finding) {
	at := len(findings)
	for at > 0 && findings[at-1].Severity == finding.Info {
		at--
	}
	return findings[:at], findings[at:]
}

// noisiest ranks the first services by their changes.
func (n namer) noisiest(ranking []finding.Noise, limit int) string {
	first, others := head(ranking, limit)
	var names []string
	for _, s := range first {
		names = append(names, n.placed(s.Service, s.Scope)+" ("+phrase.Count(s.Changes, "change")+")")
	}
	return enumerate(names, others)
}
