package web

import (
	"cmp"
	"hash/maphash"
	"strings"
	"sync/atomic"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/lifecycle"
	"consul-auditor/internal/owner"
	"consul-auditor/internal/secret"
)

// Audit is the audit as of one step. Nothing in it may change once it is published.
type Audit struct {
	Report *finding.Result
	// Open holds by ID what the report lists as open, and also the alarms and what is explained.
	Open map[string]*finding.Finding
	// Sight holds the catalog, of which nothing may be shown that has not been through the Masker.
	Sight  history.Sight
	Masker *secret.Masker
	// Owners may be nil, where no team is known.
	Owners *owner.Directory

	step uint64
}

// topic is what a page is about.
type topic string

const (
	everything topic = "everything"
	// lists are those of findings and of services.
	lists topic = "lists"
)

func serviceTopic(name string) topic { return topic("service " + strings.ToLower(name)) }

func findingTopic(id string) topic { return topic("finding " + id) }

// Feed passes the audit on to the pages, and knows for which of them it has news. The zero value is ready.
// One goroutine writes to it.
type Feed struct {
	latest atomic.Pointer[Audit]
	// news holds the last step with news of a topic. Topics share places, which bounds the memory and can only cost a rendering.
	news [1 << 14]atomic.Uint64
}

var topicSeed = maphash.MakeSeed()

func (f *Feed) newsOf(t topic) *atomic.Uint64 {
	return &f.news[maphash.Comparable(topicSeed, t)%uint64(len(f.news))]
}

func (f *Feed) hasNews(t topic, since uint64) bool {
	return max(f.newsOf(t).Load(), f.newsOf(everything).Load()) > since
}

func (a *Audit) stepNumber() uint64 {
	if a == nil {
		return 0
	}
	return a.step
}

// note marks a topic as news of the next step.
func (f *Feed) note(t topic) { f.newsOf(t).Store(f.latest.Load().stepNumber() + 1) }

// NoteChange takes a change that the next step will have.
func (f *Feed) NoteChange(c *catalog.Change) {
	if c.Type == catalog.Gap {
		f.note(everything)
	} else {
		f.note(serviceTopic(c.Service))
	}
}

// Publish takes a step, with what happened to findings in it.
func (f *Feed) Publish(a Audit, events []lifecycle.Event) {
	earlier := f.latest.Load()
	if earlier == nil || earlier.Report.Complete != a.Report.Complete {
		f.note(everything)
	} else if len(earlier.Report.Findings) != len(a.Report.Findings) || earlier.Report.Summary.Services != a.Report.Summary.Services {
		f.note(lists)
	}
	for _, e := range events {
		f.note(findingTopic(e.Finding.ID))
		f.note(serviceTopic(e.Finding.Service))
		for _, affected := range e.Finding.Affected {
			f.note(serviceTopic(affected.Service))
		}
		if e.Type != lifecycle.Changed {
			f.note(lists)
		}
	}
	a.Owners = cmp.Or(a.Owners, &owner.Directory{})
	a.step = earlier.stepNumber() + 1
	f.latest.Store(&a)
}
