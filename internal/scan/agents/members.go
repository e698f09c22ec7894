package agents

import (
	"cmp"
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan/transport"
)

// The statuses of a member that has not departed, as Serf numbers them.
const (
	memberAlive   = 1
	memberLeaving = 2
)

// allMembers asks for every network segment. Community Edition, which has none, takes it too.
const allMembers = "agent/members?segment=_all"

// MemberReader reads the LAN member list of the agent in use. It is used by one goroutine at a time.
type MemberReader struct {
	client *transport.Client
	last   *catalog.Members
}

// NewMemberReader makes no request.
func NewMemberReader(c *transport.Client) *MemberReader { return &MemberReader{client: c} }

type member struct {
	catalog.Member
	datacenter, partition, build string
	// host and raftPort are where a server takes part in Raft.
	host, raftPort string
	isServer       bool
}

// Read gives the same list as last time if nothing in it has changed.
func (r *MemberReader) Read(ctx context.Context) (*catalog.Members, error) {
	all, err := readMembers(ctx, r.client, allMembers)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, errors.New("ACLs hide every member")
	}
	r.markOutsiders(ctx, all)
	// The list of another partition than the default also holds the servers, which name none.
	partition := slices.MaxFunc(all, func(a, b member) int { return strings.Compare(a.partition, b.partition) }).partition
	members := &catalog.Members{Site: catalog.Scope{Datacenter: all[0].datacenter, Partition: cmp.Or(partition, catalog.Default)}}
	for _, m := range all {
		if cmp.Or(m.partition, catalog.Default) == members.Site.Partition {
			members.List = append(members.List, m.Member)
		}
	}
	slices.SortFunc(members.List, func(a, b catalog.Member) int { return strings.Compare(a.Name, b.Name) })
	if !reflect.DeepEqual(members, r.last) {
		r.last = members
	}
	return r.last, nil
}

// markOutsiders marks nobody if the peers cannot be read.
func (r *MemberReader) markOutsiders(ctx context.Context, all []member) {
	var servers []*member
	for at := range all {
		if all[at].isServer && all[at].Alive {
			servers = append(servers, &all[at])
		}
	}
	if len(servers) < 2 {
		return
	}
	var peers []string
	err := r.client.AskAgent(ctx, "status/peers", func(d *jx.Decoder) error {
		return transport.DecodeArray(d, func(d *jx.Decoder) error {
			peer, err := d.Str()
			peers = append(peers, peer)
			return err
		})
	})
	if err != nil || len(peers) == 0 {
		return
	}
	for _, server := range servers {
		server.Outsider = !slices.Contains(peers, net.JoinHostPort(server.host, server.raftPort))
	}
}

func readMembers(ctx context.Context, c *transport.Client, path string) (all []member, err error) {
	err = c.AskAgent(ctx, path, func(d *jx.Decoder) error {
		return transport.DecodeArray(d, func(d *jx.Decoder) error {
			m, err := decodeMember(d)
			all = append(all, m)
			return err
		})
	})
	return all, err
}

func decodeMember(d *jx.Decoder) (m member, err error) {
	err = transport.DecodeObject(d, func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "Name":
			m.Name, err = d.Str()
		case "Addr":
			m.host, err = d.Str()
		case "Status":
			var status int
			status, err = d.Int()
			m.Alive = status == memberAlive || status == memberLeaving
		case "Tags":
			err = transport.DecodeObject(d, m.decodeTag)
		default:
			err = d.Skip()
		}
		return err
	})
	return m, err
}

func (m *member) decodeTag(d *jx.Decoder, key []byte) (err error) {
	switch string(key) {
	case "id":
		m.ID, err = d.Str()
	case "dc":
		m.datacenter, err = d.Str()
	case "build":
		m.build, err = d.Str()
	case "port":
		m.raftPort, err = d.Str()
	case "role":
		var role string
		role, err = d.Str()
		m.isServer = role == "consul"
	case "ap":
		m.partition, err = d.Str()
	default:
		err = d.Skip()
	}
	return err
}
