package scan

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/scan/transport"

	"github.com/go-faster/jx"
	"github.com/hashicorp/consul/api"
)

const (
	// maxLookups are made in one read. The others keep their earlier answers, and take their turn later.
	maxLookups = 40
	// refusalMemory is how long a token is believed to lack a right. Consul logs each refusal as an error.
	refusalMemory = 5 * time.Minute
	peeringSince  = 113
)

// LinkReader asks Consul what the catalog does not say of the mesh. It is used by one goroutine at a time.
type LinkReader struct {
	view *View
	last *catalog.Links
	// answers holds the latest of each lookup that is still wanted.
	answers map[catalog.MeshLookup]timedAnswer
	// refusedAt is when each site's peerings were last refused.
	refusedAt map[catalog.Scope]time.Time
	primaries primaryEntries
}

type timedAnswer struct {
	catalog.Answer
	askedAt time.Time
}

// NewLinkReader makes no request.
func (v *View) NewLinkReader() *LinkReader {
	return &LinkReader{view: v, answers: map[catalog.MeshLookup]timedAnswer{}, refusedAt: map[catalog.Scope]time.Time{}, primaries: primaryEntries{}}
}

// Read goes by the view as it stands. It gives the same links as last time if nothing has changed.
// It never fails: each part says whether it is known.
func (r *LinkReader) Read(ctx context.Context) (*catalog.Links, error) {
	snapshot := r.view.Snapshot()
	hasProxies := holdsProxies(snapshot)
	links := &catalog.Links{}
	for at := range snapshot.Coverage.Sites {
		site := &snapshot.Coverage.Sites[at]
		if !site.Readable() {
			continue
		}
		own := catalog.SiteLinks{Site: site.Scope()}
		r.readPeerings(ctx, snapshot, site, &own)
		r.readReplication(ctx, snapshot, site, &own)
		if hasProxies {
			own.DefaultIntention = r.readDefaultIntention(ctx, site)
		}
		links.Sites = append(links.Sites, own)
	}
	links.Answers = r.lookUpAll(ctx, snapshot, links)
	if !reflect.DeepEqual(links, r.last) {
		r.last = links
	}
	return r.last, nil
}

func holdsProxies(snapshot *catalog.Snapshot) bool {
	for _, instances := range snapshot.Services {
		if instances[0].Kind != "" || instances[0].Native {
			return true
		}
	}
	return false
}

// askOnce gets a small answer in one try, from any server.
func askOnce[T any](ctx context.Context, c *Client, path string, query url.Values) (value T, err error) {
	err = c.AskAgent(ctx, path+"?stale&"+query.Encode(), func(d *jx.Decoder) error {
		raw, err := d.Raw()
		if err != nil {
			return err
		}
		return json.Unmarshal(raw, &value)
	})
	return value, err
}

func queryIn(site *catalog.Site, namespace string) url.Values {
	query := url.Values{"dc": {site.Datacenter}}
	if site.Enterprise {
		query.Set("partition", site.Partition)
	}
	if site.Enterprise && namespace != "" {
		query.Set("ns", namespace)
	}
	return query
}

// readDefaultIntention asks about two names that nothing has. An intention from * to * answers in the default's place.
func (r *LinkReader) readDefaultIntention(ctx context.Context, site *catalog.Site) string {
	query := queryIn(site, "")
	query.Set("source", absent)
	query.Set("destination", absent)
	answer, err := askOnce[struct{ Allowed bool }](ctx, r.view.client, "connect/intentions/check", query)
	switch {
	case err != nil:
		return ""
	case answer.Allowed:
		return string(configentry.Allow)
	}
	return string(configentry.Deny)
}

func (r *LinkReader) readPeerings(ctx context.Context, snapshot *catalog.Snapshot, site *catalog.Site, links *catalog.SiteLinks) {
	const lacksRight = "the token lacks peering:read"
	if oldestVersion(serversIn(snapshot, site.Datacenter)).before(peeringSince) {
		return
	}
	if time.Since(r.refusedAt[links.Site]) < refusalMemory {
		links.PeeringsUnread = lacksRight
		return
	}
	peerings, err := askOnce[[]api.Peering](ctx, r.view.client, "peerings", queryIn(site, ""))
	switch status := transport.StatusOf(err); {
	case status == http.StatusForbidden:
		r.refusedAt[links.Site] = time.Now()
		links.PeeringsUnread = lacksRight
	case status == http.StatusNotFound, transport.Says(err, "peering must be enabled"):
	case err != nil:
		links.PeeringsUnread = err.Error()
	}
	for _, p := range peerings {
		peering := catalog.Peering{Name: p.Name, State: string(p.State)}
		for _, name := range p.StreamStatus.ImportedServices {
			// Consul Enterprise puts the partition and the namespace first.
			peering.Imported = append(peering.Imported, strings.ToLower(name[strings.LastIndexByte(name, '/')+1:]))
		}
		slices.Sort(peering.Imported)
		links.Peerings = append(links.Peerings, peering)
	}
}
