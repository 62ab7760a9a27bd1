"""Prepares images and documents, and uploads each of them once.

A `Payload` is an attachment's bytes after checking and scaling, and is known by their hash. The
plan decides which attachments fit in the request, and which become placeholders. The uploader gets
a file id for each payload. The resolver runs these steps for a call, and sends images inline if
uploads fail.
"""
