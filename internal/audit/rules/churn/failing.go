package churn

import (
	"fmt"
	"strings"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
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
