"""3D maps: a wide catalogue, partitioned into HEALPix pixels that are fitted independently."""
