package store

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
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
		t.each(`SELECT `+keyColumns+`, json_array_length(body), 0 FROM objects WHERE kind = ?1
			UNION ALL SELECT `+keyColumns+`, 0, coalesce((SELECT max(ended) FROM versions WHERE object = id), ended) FROM versioned
			WHERE kind = ?1 AND (`+keyColumns+`) NOT IN (SELECT `+keyColumns+` FROM objects)`,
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
		for _, last := range readChanges(t, `WHERE service = ? AND node != '' ORDER BY at DESC LIMIT 1`, name) {
			gone = append(gone, Service{ServiceKey: last.ServiceKey(), GoneAt: last.Time})
		}
	})
	return gone
}
