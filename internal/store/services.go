package store

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
)

// Service is one that is registered, or was while history is kept.
type Service struct {
	catalog.ServiceKey
	Instances int
	// GoneAt is when the last instance went, if there is none.
	GoneAt time.Time
}

// Services lists them by name, then scope.
func (s *Store) Services(ctx context.Context) ([]Service, error) {
	var services []Service
	err := s.read(ctx, func(t *tx) {
		var key objectKey
		var instances int
		var goneAt instant
		t.each(`SELECT `+keyColumns+`, json_array_length(body), 0 FROM objects WHERE history = $history AND kind = ?1 AND body != '[]'
			UNION ALL SELECT `+keyColumns+`, count(*), 0 FROM instances WHERE history = $history GROUP BY `+keyColumns+`
			UNION ALL SELECT `+keyColumns+`, 0, coalesce((SELECT max(ended) FROM versions WHERE object = id), ended) FROM versioned
			WHERE history = $history AND kind = ?1 AND (`+keyColumns+`) NOT IN (SELECT `+keyColumns+` FROM objects WHERE history = $history)`,
			list(kindService), append(key.places(), &instances, &goneAt), func() {
				services = append(services, Service{key.service(), instances, goneAt.time()})
			})
		services = append(services, goneBeforeVersions(t, services)...)
	})
	slices.SortFunc(services, func(a, b Service) int { return cmp.Or(strings.Compare(a.Name, b.Name), a.Scope.Compare(b.Scope)) })
	return services, err
}

// goneBeforeVersions finds the services that only the changes still tell of.
func goneBeforeVersions(t *tx, listed []Service) []Service {
	known := map[string]bool{}
	for _, service := range listed {
		known[strings.ToLower(service.Name)] = true
	}
	var gone []Service
	var name string
	// This hops from name to name in the index, and reads no other row.
	t.each(`WITH RECURSIVE names (name) AS (
			SELECT '' WHERE (SELECT min(at) FROM changes) <= (SELECT versions_from FROM file)
			UNION ALL SELECT (SELECT min(service) FROM changes WHERE service > name) FROM names WHERE name IS NOT NULL
		) SELECT name FROM names WHERE name > ''`, nil, list(&name), func() {
		if known[name] {
			return
		}
		for _, last := range readChanges(t, "", `service = ? AND node != '' ORDER BY at DESC LIMIT 1`, name) {
			gone = append(gone, Service{ServiceKey: last.ServiceKey(), GoneAt: last.Time})
		}
	})
	return gone
}

// namesOf holds a query for each field of a selector whose values the file knows.
var namesOf = map[string]string{
	"service": `SELECT name FROM objects WHERE kind != 'node' UNION SELECT name FROM versioned WHERE kind != 'node'
		UNION SELECT service FROM findings UNION SELECT service FROM changes`,
	"node": `SELECT name FROM objects WHERE kind = 'node' UNION SELECT node FROM changes UNION SELECT coalesce(body ->> 'node', '') FROM findings`,
	"owner": `SELECT owner FROM owners UNION SELECT value FROM findings, json_each(body, '$.owners')
		UNION SELECT coalesce(body ->> 'owner', '') FROM findings`,
	"datacenter": `SELECT datacenter FROM sites`,
	"partition":  `SELECT partition FROM sites`,
	"namespace":  `SELECT namespace FROM objects UNION SELECT body ->> 'namespace' FROM findings`,
}

// Knows reports whether anything that is recorded has a name that fits a glob. It is true for a field of which it keeps no list.
func (s *Store) Knows(ctx context.Context, field, glob string) (knows bool, err error) {
	query, isListed := namesOf[field]
	if !isListed {
		return true, nil
	}
	fits := finding.GlobTest(glob)
	var name sql.NullString
	err = s.read(ctx, func(t *tx) { t.each(query, nil, list(&name), func() { knows = knows || fits(name.String) }) })
	return knows, err
}

// LastChanges gives the time of each service's latest change, by its name in lower case.
func (s *Store) LastChanges(ctx context.Context, services []string) (map[string]time.Time, error) {
	services = lowered(services)
	last := map[string]time.Time{}
	var name string
	var at instant
	err := s.read(ctx, func(t *tx) {
		const latest = ` WHERE service = value AND history = $history ORDER BY at DESC LIMIT 1), 0)`
		t.each(`SELECT value, max(coalesce((SELECT at FROM changes`+latest+`, coalesce((SELECT at FROM health_changes`+latest+`) FROM json_each(?)`,
			list(asJSON(&services)), list(&name, &at), func() { last[name] = at.time() })
	})
	return last, err
}
