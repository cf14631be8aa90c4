"""The source kind "mdsplus": signals on an MDSplus server, read through mdsthin."""
