package store

import (
	"slices"
	"strings"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/timeline"
)

// For removals from at most fewServices, up to rowsAround further changes are read on each side of them.
const (
	fewServices = 5
	rowsAround  = 200
)

// aroundRemovals gives the changes that tell what replaced the removed instances among some lines, and that a filter
// or the end of a page has left out.
func (j *journalReader) aroundRemovals(lines []timeline.Line) []timeline.Line {
	removals := map[string][]instant{}
	isRead := map[timeline.Place]bool{}
	for _, line := range lines {
		isRead[line.Place] = true
		if c := line.Change; c.Type == catalog.Deregistered && c.Object() == catalog.InstanceObject {
			service := strings.ToLower(c.Service)
			removals[service] = append(removals[service], instantOf(c.Time))
		}
	}
	if len(removals) > fewServices {
		return nil
	}
	var around []timeline.Line
	read := func(service string, since, until instant, order string, limit int) {
		for table, release := range map[string]string{"changes": "release", "health_changes": "0"} {
			found := readLines(j.t, `SELECT seq, body, `+release+` FROM `+table+` INDEXED BY `+table+`_service
				WHERE service = ? AND history = $history AND at BETWEEN ? AND ? ORDER BY at `+order+` LIMIT ?`, list(service, since, until, limit))
			around = append(around, slices.DeleteFunc(found, func(line timeline.Line) bool { return isRead[line.Place] })...)
		}
	}
	for service, times := range removals {
		first, last := slices.Min(times), slices.Max(times)
		read(service, first-instant(history.LongestAbsence), first-1, "DESC", rowsAround)
		read(service, last+1, last+instant(history.LongestAbsence), "ASC", rowsAround)
		if !j.record.SeesWholeServices() {
			read(service, first, last, "ASC", 2*len(times)+rowsAround)
		}
	}
	return around
}
