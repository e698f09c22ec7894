package web

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/report"
	"consul-auditor/internal/store"
)

func (s *handler) servicesPage(r *http.Request) page {
	return page{lists, func(w io.Writer, audit *Audit) (int, error) {
		services, err := s.services(r.Context(), audit)
		search := report.ParseServiceSearch(r.URL.Query())
		if err == nil && search.SortsByChange() {
			err = s.sortByChange(r.Context(), audit, services)
		}
		if err != nil {
			return 0, err
		}
		return http.StatusOK, s.pages(audit).WriteServices(w, services, audit.Sight.Snapshot, search)
	}}
}

// services lists those of the live catalog, and those that only the state file knows.
func (s *handler) services(ctx context.Context, audit *Audit) ([]report.ListedService, error) {
	live := audit.Sight.Snapshot.Services
	var services []report.ListedService
	for key, instances := range live {
		services = append(services, report.ListedService{ServiceKey: key, Instances: len(instances)})
	}
	if s.State != nil {
		recorded, err := s.recorded.get(ctx, s.State, audit)
		if err != nil {
			return nil, err
		}
		for _, service := range recorded {
			if live[service.ServiceKey] == nil && audit.Sight.Shows(service.ServiceKey) {
				services = append(services, report.ListedService{ServiceKey: service.ServiceKey, Instances: service.Instances, GoneAt: service.GoneAt})
			}
		}
	}
	isListed := make(map[string]bool, len(services))
	for _, service := range services {
		isListed[strings.ToLower(service.Name)] = true
	}
	for _, key := range slices.SortedFunc(maps.Keys(audit.Sight.Snapshot.Entries), catalog.EntryKey.Compare) {
		if name := strings.ToLower(key.Name); !isListed[name] {
			isListed[name] = true
			services = append(services, report.ListedService{ServiceKey: catalog.ServiceKey{Scope: key.Scope, Name: key.Name}, OnlyEntries: true})
		}
	}
	slices.SortFunc(services, func(a, b report.ListedService) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), a.Scope.Compare(b.Scope))
	})
	return services, nil
}

// sortByChange puts first the services that changed last.
func (s *handler) sortByChange(ctx context.Context, audit *Audit, services []report.ListedService) (err error) {
	last := map[string]time.Time{}
	if s.State == nil {
		for _, c := range catalog.MergeByTime(audit.Report.Changes, audit.Report.HealthChanges) {
			last[strings.ToLower(c.Service)] = c.Time
		}
	} else {
		names := make([]string, len(services))
		for at := range services {
			names[at] = services[at].Name
		}
		last, err = s.State.LastChanges(ctx, names)
	}
	for at := range services {
		services[at].Changed = last[strings.ToLower(services[at].Name)]
	}
	slices.SortStableFunc(services, func(a, b report.ListedService) int { return b.Changed.Compare(a.Changed) })
	return err
}

// recordedServices keeps the state file's list, which takes a read of the whole catalog, for a minute
// or until a service comes or goes.
type recordedServices struct {
	mu     sync.Mutex
	list   []store.Service
	live   map[catalog.ServiceKey]bool
	readAt time.Time
}

func (r *recordedServices) get(ctx context.Context, state *store.Store, audit *Audit) ([]store.Service, error) {
	live := audit.Sight.Snapshot.Services
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) < time.Minute && maps.EqualFunc(r.live, live, func(bool, []*catalog.Instance) bool { return true }) {
		return r.list, nil
	}
	list, err := state.Services(ctx)
	if err != nil {
		return nil, err
	}
	r.list = list
	r.readAt = time.Now()
	r.live = make(map[catalog.ServiceKey]bool, len(live))
	for key := range live {
		r.live[key] = true
	}
	return list, nil
}
