package report

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// suggestedServices bounds the names that the service filter offers. Any other can be typed.
const suggestedServices = 200

// criterion is something that findings are filtered by. Its key names its URL parameter and its data attribute.
type criterion struct {
	key, label string
	of         func(*finding.Finding) string
}

var criteria = []criterion{
	{"service", "Service", func(f *finding.Finding) string { return f.Service }},
	{"severity", "Severity", func(f *finding.Finding) string { return f.Severity.String() }},
	{"rule", "Rule", ruleOf},
	{"namespace", "Namespace", func(f *finding.Finding) string { return f.Namespace }},
	{"writer", "Writer", func(f *finding.Finding) string { return string(f.Writer) }},
	{"owner", "Owner", func(f *finding.Finding) string { return f.Owner }},
}

// Search is what a URL asks of a list: the words of q, the filters and the page. page/file.js does the same in a file.
type Search struct {
	// Hint says what can be typed in the search box.
	Hint  string
	query url.Values
	words []string
	page  int
	// texts is reused from one finding to the next.
	texts []string
}

// ParseSearch ignores what it does not know.
func ParseSearch(query url.Values) *Search {
	s := &Search{Hint: "Name, tag, node, file…", query: url.Values{}, words: strings.Fields(strings.ToLower(query.Get("q")))}
	if len(s.words) > 0 {
		s.query.Set("q", query.Get("q"))
	}
	for _, c := range criteria {
		if value := strings.TrimSpace(query.Get(c.key)); value != "" {
			s.query.Set(c.key, value)
		}
	}
	s.page = pageOf(query)
	return s
}

// pageOf counts from 1.
func pageOf(query url.Values) int {
	page, _ := strconv.ParseInt(query.Get("page"), 10, 20) // What is no number is 0, and what is too large is clipped.
	return max(int(page), 1)
}

// Active reports whether the search can leave anything out.
func (s *Search) Active() bool { return len(s.query) > 0 }

// IsOnlyByOwner reports whether it asks for a team, and for nothing else.
func (s *Search) IsOnlyByOwner() bool { return len(s.query) == 1 && s.query.Has("owner") }

// Words gives what was typed in the search box.
func (s *Search) Words() string { return s.query.Get("q") }

// Link gives the query of the same search's first page.
func (s *Search) Link() string { return "?" + s.query.Encode() }

// searchTexts appends what a finding is found by. Advice and writer are left out: many findings share them.
func searchTexts(texts []string, f *finding.Finding) []string {
	texts = append(texts, f.Service, f.Node, f.Kind, f.Datacenter, f.Namespace, f.Owner)
	texts = append(texts, "#"+f.ID, f.Rule, f.Field, f.Message, f.Source.String())
	for _, value := range []catalog.Value{f.Expected, f.Actual} {
		texts = append(append(texts, value.Text), value.List...)
	}
	for _, i := range f.Instances {
		texts = append(texts, i.Node, i.ID)
	}
	for _, affected := range f.Affected {
		texts = append(texts, affected.Service, affected.Owner)
	}
	return texts
}

func (s *Search) fits(f *finding.Finding) bool {
	if !f.Concerns(s.passesFilters) {
		return false
	}
	if len(s.words) == 0 {
		return true
	}
	s.texts = searchTexts(s.texts[:0], f)
	return s.findsWordsIn(s.texts...)
}

func (s *Search) passesFilters(f *finding.Finding) bool {
	for _, c := range criteria {
		if wanted := s.query.Get(c.key); wanted != "" && !strings.EqualFold(wanted, c.of(f)) {
			return false
		}
	}
	return true
}

// valuesIn lists what the finding has for the criterion, as each team and service that it concerns sees it.
func (c criterion) valuesIn(f *finding.Finding) (values []string) {
	f.Concerns(func(view *finding.Finding) bool {
		values = append(values, c.of(view))
		return false
	})
	slices.Sort(values)
	return slices.Compact(values)
}

func (s *Search) findsWordsIn(texts ...string) bool {
	for _, word := range s.words {
		if !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), word) }) {
			return false
		}
	}
	return true
}

func (s *Search) names(name string) bool { return slices.Contains(s.words, strings.ToLower(name)) }

// nameSearched is the name that ranks a finding first when it is one of the words.
func nameSearched(f *finding.Finding) string { return cmp.Or(f.Service, f.Node) }

// pick gives the findings that fit, those with an exact name first.
func (s *Search) pick(findings []finding.Finding) []*finding.Finding {
	var exact, others []*finding.Finding
	for at := range findings {
		switch f := &findings[at]; {
		case !s.fits(f):
		case s.names(nameSearched(f)):
			exact = append(exact, f)
		default:
			others = append(others, f)
		}
	}
	return append(exact, others...)
}

// pager says which part of a list a page has. The links are "" at the ends.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// pagerOf gives the last page in place of one beyond it, since a list may shrink while it is read.
func pagerOf(page, total, size int, linkTo func(page string) string) pager {
	page = min(page, (total+size-1)/size)
	p := pager{First: max(page-1, 0)*size + 1, Last: min(page*size, total), Total: total}
	if page > 1 {
		p.Previous = linkTo(strconv.Itoa(page - 1))
	}
	if p.Last < total {
		p.Next = linkTo(strconv.Itoa(page + 1))
	}
	return p
}

func (s *Search) pagerOf(total, size int) pager {
	return pagerOf(s.page, total, size, func(page string) string {
		query := maps.Clone(s.query)
		query.Set("page", page)
		return "?" + query.Encode()
	})
}

// filter is a criterion as the form shows it.
type filter struct {
	Key, Label, Chosen string
	Choices            []string
	// Unchosen names the empty choice, if that is not all.
	Unchosen string
}

// filters offers the values that a report's findings have, and the chosen one even if none has it any more.
func (s *Search) filters(r *finding.Result) []filter {
	var filters []filter
	for _, c := range criteria {
		chosen := s.query.Get(c.key)
		values := map[string]bool{chosen: true}
		for _, findings := range [][]finding.Finding{r.Findings, r.Pending, r.Waived, r.Resolved, r.Dropped} {
			for at := range findings {
				if c.key != "service" || len(values) <= suggestedServices {
					for _, value := range c.valuesIn(&findings[at]) {
						values[value] = true
					}
				}
			}
		}
		delete(values, "")
		choices := slices.Sorted(maps.Keys(values))
		if c.key == "severity" {
			order := []string{"error", "warning", "info"}
			slices.SortFunc(choices, func(a, b string) int { return slices.Index(order, a) - slices.Index(order, b) })
		}
		filters = append(filters, filter{Key: c.key, Label: c.label, Chosen: chosen, Choices: choices})
	}
	return filters
}
