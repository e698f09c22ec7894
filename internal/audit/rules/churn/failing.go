package churn

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/history"
	"consul-auditor/internal/phrase"
)

// loop is a scheduler's own account of a task or a container that keeps failing.
type loop struct {
	audit.Draft
	// open is the finding from before, or nil.
	open *finding.Finding
	// what names the task or container.
	what string
	// failures are those whose times are known. The count takes in the others.
	failures repeats
	count    int
	isOver   bool
}

// newLoop takes the first of the services for its subject.
func newLoop(in *audit.Input, services []catalog.ServiceKey, source evidence.Kind, writer catalog.Writer) *loop {
	l := &loop{}
	l.Finding = finding.Finding{Scope: services[0].Scope, Service: services[0].Name, Writer: writer, Cause: crashLoop}
	for _, key := range services {
		l.AlsoAbout(key)
	}
	l.RestsOn(source)
	l.open = in.Earlier(l.Finding)
	return l
}

func (l *loop) finding(in *audit.Input) []audit.Draft {
	if l.count < in.Threshold || l.isOver {
		return nil
	}
	f := l.Draft
	rate(in, &f, l.failures, true)
	f.Count = l.count
	f.Message = fmt.Sprintf("%s failed at least %s%s", l.what, phrase.Count(l.count, "time"), l.sayWhen())
	sayCause(&f)
	return []audit.Draft{f}
}

func (l *loop) sayWhen() string {
	if len(l.failures) == 1 && l.count > 1 {
		return ", the last" + strings.TrimPrefix(l.failures.sayWhen(), ",")
	}
	return l.failures.sayWhen()
}

// longestTermination is more than pods are usually given to end. consul-k8s marks them critical meanwhile.
const longestTermination = 2 * time.Minute

// wasFailing reports whether an instance was critical when it was removed, other than in a graceful shutdown.
func wasFailing(in *audit.Input, t *history.Timeline, removal *catalog.Change) bool {
	if removal == nil || removal.Health != catalog.Critical {
		return false
	}
	arrival := lastBefore(t, removal, func(c *catalog.Change) bool { return c != removal && cameOrWent(c) })
	fall := lastBefore(in.History().Health[t.Key], removal, func(c *catalog.Change) bool { return c.Health == catalog.Critical })
	neverPassed := fall == nil || arrival != nil && fall.Time.Before(arrival.Time)
	if removal.Writer == catalog.WriterK8sInject {
		if neverPassed {
			fall = arrival
		}
		return fall != nil && removal.Time.Sub(fall.Time) > longestTermination
	}
	if neverPassed {
		return true
	}
	// A program that drains its clients fails its check for a moment, at the end of its life.
	critical := removal.Time.Sub(fall.Time)
	return critical > longestTermination || arrival != nil && 4*critical > removal.Time.Sub(arrival.Time)
}

// lastBefore gives the last change of a timeline, which may be nil, that passes a test and is no later than another.
func lastBefore(t *history.Timeline, limit *catalog.Change, test func(*catalog.Change) bool) *catalog.Change {
	if t == nil {
		return nil
	}
	end, _ := slices.BinarySearchFunc(t.Changes, limit.Time.Add(1), func(c *catalog.Change, at time.Time) int { return c.Time.Compare(at) })
	for _, c := range slices.Backward(t.Changes[:end]) {
		if test(c) {
			return c
		}
	}
	return nil
}
