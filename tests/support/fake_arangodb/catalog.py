"""The endpoints for collections, indexes, graphs and users. Each returns a status and a body."""

from tests.support.fake_arangodb.database import EDGE_COLLECTION_TYPE, generate_id
from tests.support.fake_arangodb.errors import ServerError

_DEFAULT_CLUSTER_PROPERTIES = {"numberOfShards": 1, "replicationFactor": 1, "writeConcern": 1}


def get_version(server, request):
    """Return the server's name, licence and version."""
    return 200, {"server": "arango", "license": "community", "version": server.version}


def get_access_level(server, request, user_name, database_name, collection_name=None):
    """Return the level of `user_name` on `collection_name`, or else on the database."""
    if server.users.get(user_name) is not request.user:
        request.user.require_access(None, "rw")
    if user_name not in server.users:
        raise ServerError(404, 1703, "user not found")
    return 200, {"result": server.users[user_name].get_access_level(collection_name)}


def list_collections(server, request):
    """Return the collections to which the user of `request` has access."""
    descriptions = [
        _describe_collection(collection)
        for collection in server.database.collections.values()
        if request.user.get_access_level(collection.name) != "none"
    ]
    return 200, {"result": descriptions}


def create_collection(server, request):
    """Create the collection that the body of `request` describes."""
    request.user.require_access(None, "rw")
    properties = dict(request.body)
    name = properties.pop("name")
    is_edge = properties.pop("type", None) == EDGE_COLLECTION_TYPE
    return 200, _describe_collection(server.database.create_collection(name, is_edge, **properties))


def get_collection(server, request, name, subpath=None):
    """Return the description of collection `name`, extended by `subpath`: count or properties."""
    collection = server.database[name]
    request.user.require_access(name, "ro")
    description = _describe_collection(collection)
    if subpath == "properties" and server.is_cluster:
        description |= _DEFAULT_CLUSTER_PROPERTIES | collection.properties
    elif subpath == "count":
        description["count"] = len(collection.documents)
    return 200, description


def drop_collection(server, request, name):
    """Delete the collection `name`."""
    request.user.require_access(None, "rw")
    collection = server.database[name]
    del server.database.collections[name]
    return 200, {"id": collection.id}


def list_indexes(server, request):
    """Return the indexes of the collection that `request` names, the primary index first."""
    collection = server.database[request.params["collection"]]
    primary_index = {
        "id": f"{collection.name}/0",
        "name": "primary",
        "type": "primary",
        "fields": ["_key"],
        "unique": True,
        "sparse": False,
    }
    return 200, {"indexes": [primary_index, *collection.indexes]}


def create_index(server, request):
    """Create the index that the body of `request` describes, unless an equal one exists."""
    collection = server.database[request.params["collection"]]
    request.user.require_access(None, "rw")
    request.user.require_access(collection.name, "rw")
    definition = {"unique": False, "sparse": False, **request.body}
    definition.pop("inBackground", None)
    for index in collection.indexes:
        if definition.items() <= index.items():
            return 200, {**index, "isNewlyCreated": False}
    index = {"id": f"{collection.name}/{generate_id()}", "name": f"idx_{generate_id()}"}
    index |= definition
    collection.indexes.append(index)
    return 201, {**index, "isNewlyCreated": True}


def get_graph(server, request, name):
    """Return the definition of the named graph `name`."""
    return 200, {"graph": server.database.get_graph(name)}


def create_graph(server, request):
    """Create the named graph that the body of `request` describes."""
    request.user.require_access(None, "rw")
    body = request.body
    orphans = body.get("orphanCollections", ())
    server.database.create_graph(body["name"], body["edgeDefinitions"], orphans)
    return 202, {"graph": server.database.get_graph(body["name"])}


def _describe_collection(collection):
    return {
        "id": collection.id,
        "name": collection.name,
        "globallyUniqueId": f"h0/{collection.id}",
        "type": collection.type,
        "status": 3,
        "isSystem": False,
    }
